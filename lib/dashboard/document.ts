// The page is one document, with its script and its style in it. It has no link that a proxy or a prefix could break.
import { hash } from 'node:crypto';
import { markup, script, style } from './page-bundle.js';

export const DOCUMENT = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rate limits</title>
<link rel="icon" href="data:,">
<style>${style}</style>
</head>
<body>
${markup}
<script type="module">${script}</script>
</body>
</html>
`;

export const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  `script-src ${sourceOf(script)}`,
  `style-src ${sourceOf(style)}`,
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join('; ');

function sourceOf(text: string): string {
  return `'sha256-${hash('sha256', text, 'base64')}'`;
}
