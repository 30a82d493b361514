import { Controller, Get } from '@nestjs/common';
import { LeakyBucket, TokenBucket } from 'nestjs-buckets';

@Controller()
export class BucketsController {
  @Get('token')
  @TokenBucket({ capacity: 10, rate: 2 })
  token(): { bucket: string } {
    return { bucket: 'token' };
  }

  // A browser opens six connections to a host, so the demo page could not fill a longer queue.
  @Get('leaky')
  @LeakyBucket({ capacity: 5, rate: 2 })
  leaky(): { bucket: string } {
    return { bucket: 'leaky' };
  }
}
