import type { Binding } from '../../guard/boot/binding.js';
import { microserviceBinding } from '../rpc/binding.js';
import { pauseInputStream } from './input-stream.js';
import { grpc } from './transport.js';

export const grpcBinding: Binding = {
  ...microserviceBinding('grpc', grpc),
  onCall(args, route) {
    const hasLimits = route !== undefined;
    if (hasLimits) pauseInputStream(args);
  },
};
