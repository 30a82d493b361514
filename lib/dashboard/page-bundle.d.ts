// scripts/build.mjs makes this module from page/.

/** The content of the document's body. */
export const markup: string;
export const script: string;
export const style: string;
