// A finished Swagger document does not say which handler serves an operation. So we put marks on the controllers and
// their handlers while the document is made, and Swagger copies them into it.
import type { Type } from '@nestjs/common';
import { methodsOf } from '../../../guard/boot/discovery.js';

// The metadata behind @ApiExtension and @ApiResponse, copied so that @nestjs/swagger stays optional.
const EXTENSIONS = 'swagger/apiExtension';
const RESPONSES = 'swagger/apiResponse';
const MARK = 'x-nestjs-buckets';

/** What we use of an operation in a Swagger document. */
export interface SwaggerOperation {
  [MARK]?: number;
  description?: string;
  responses: Record<string, { description?: string }>;
}

/**
 * A mark is a place in one of the two lists. Classes need marks too, because an inherited handler can be limited in one
 * class and not in another. Those without limits are marked as well, so that we notice if Swagger stops copying marks.
 */
export class Marks {
  private readonly handlers: readonly object[];

  constructor(private readonly controllers: readonly Type[]) {
    const methods = controllers.flatMap(methodsOf);
    this.handlers = [...new Set(methods.map(({ handler }) => handler))];
  }

  /** Calls the function with the marks in place, and then takes them off. */
  during<T>(createDocument: () => T): T {
    const undos = [
      ...this.controllers.map((controller, i) => addMark(RESPONSES, controller, { description: String(i) })),
      ...this.handlers.map((handler, i) => addMark(EXTENSIONS, handler, i)),
    ];
    try {
      return createDocument();
    } finally {
      for (const undo of undos.reverse()) undo();
    }
  }

  /** What `takeMarks` gives for the operations of this handler. */
  of(controller: Type, handler: object): string {
    return `${this.controllers.indexOf(controller)} ${this.handlers.indexOf(handler)}`;
  }
}

export function hasMarks(operation: SwaggerOperation): boolean {
  return MARK in operation && MARK in operation.responses;
}

/** Removes the marks from an operation, and returns them. */
export function takeMarks(operation: SwaggerOperation): string {
  const marks = `${operation.responses[MARK]?.description} ${operation[MARK]}`;
  delete operation.responses[MARK];
  delete operation[MARK];
  return marks;
}

/** Returns a function that puts the metadata back as it was. */
function addMark(metadataKey: string, target: object, mark: unknown): () => void {
  const own = Reflect.getOwnMetadata(metadataKey, target);
  Reflect.defineMetadata(metadataKey, { ...Reflect.getMetadata(metadataKey, target), [MARK]: mark }, target);
  return () => {
    if (own) Reflect.defineMetadata(metadataKey, own, target);
    else Reflect.deleteMetadata(metadataKey, target);
  };
}
