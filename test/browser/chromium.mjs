import assert from 'node:assert/strict';
import { execSync } from 'node:child_process';
import { chromium } from 'playwright-core';

const FIND = 'command -v chromium || command -v chromium-browser || command -v google-chrome || true';

export function launchChromium(args = []) {
  const executablePath = process.env.CHROMIUM || execSync(FIND, { encoding: 'utf8' }).trim();
  assert(executablePath, 'Install Chromium, or set CHROMIUM to its path.');
  return chromium.launch({ executablePath, args });
}

/** For a picture that the README shows. `PICTURES=docs` renews it. */
export const picturePath = (name) => `${process.env.PICTURES ?? '.cache'}/${name}`;
