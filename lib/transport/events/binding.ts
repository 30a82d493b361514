import type { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../../guard/boot/binding.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { patternOf } from '../rpc/binding.js';
import { Consumers } from './consumers.js';
import { events } from './transport.js';

export function eventsBinding({ limiter }: Runtime, modules: ModulesContainer): Binding {
  const consumers = new Consumers(limiter, modules);
  return {
    transport: {
      ...events,
      handlesAnyway: (failure) => consumers.handlesAnyway(failure),
      onHandler: (args) => consumers.onFinishOf(args),
    },
    contextType: 'rpc',
    hasAppLimits: false,
    handles: (site) => patternOf(site) === 'event',
    onClose: () => consumers.stop(),
  };
}
