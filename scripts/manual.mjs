// Reads the manual, in the checkout or in an installed package.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** A link to a file, to a heading, or to both. One with a scheme does not match. */
const LINK = /\]\((?<path>[\w./-]*)(?:#(?<anchor>[\w-]+))?\)/g;

/** The paths of the pages, from `root`. */
export function pagesIn(root) {
  const docs = readdirSync(join(root, 'docs'), { recursive: true }).map((name) => `docs/${name}`);
  return ['README.md', 'CHANGELOG.md', ...docs].filter((name) => name.endsWith('.md'));
}

/** A sentence for each link that would not work in the package. */
export function brokenLinksIn(root) {
  const read = (path) => readFileSync(join(root, path), 'utf8');
  const { files } = JSON.parse(read('package.json'));

  function faultOf(target, anchor) {
    if (!existsSync(join(root, target))) return 'leads nowhere';
    const isPacked = files.some((entry) => target === entry || target.startsWith(`${entry}/`));
    if (!isPacked) return 'leads out of the package';
    if (anchor && !anchorsIn(read(target)).includes(anchor)) return 'leads to no heading';
    return undefined;
  }

  const sentences = [];
  for (const page of pagesIn(root)) {
    for (const link of read(page).matchAll(LINK)) {
      const { path, anchor } = link.groups;
      const fault = faultOf(path ? join(dirname(page), path) : page, anchor);
      if (fault) sentences.push(`${page}: the link ${link[0].slice(1)} ${fault}`);
    }
  }
  return sentences;
}

function anchorsIn(markdown) {
  const titles = [...markdown.matchAll(/^#+ (.*)/gm)].map(([, title]) => title.toLowerCase());
  return titles.map((title) => title.replace(/[^\w -]/g, '').replaceAll(' ', '-'));
}
