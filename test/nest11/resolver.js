// Takes the packages of this folder's package.json from their own install, and all others from the checkout.
import { FOLDER, MANIFEST } from './install.js';

const { dependencies } = JSON.parse(MANIFEST);

export function sync(request, options) {
  const [name] = /^(@[^/]+\/)?[^/]*/.exec(request);
  const redirected = Object.hasOwn(dependencies, name) && !options.basedir.startsWith(FOLDER);
  const file = options.defaultResolver(request, redirected ? { ...options, basedir: FOLDER } : options);
  // The search goes on up into the checkout's node_modules, where Nest 12 is. Jest reports "Cannot find module".
  if (name.startsWith('@nestjs/') && !file.startsWith(FOLDER)) {
    throw new Error(`Add the Nest 11 release of ${name} to test/nest11/package.json`);
  }
  return file;
}
