// What tests use inside a page.

export * from "./cases.mjs";

export const reader = (folder) => async (file) => (await fetch(`${folder}/${file}`)).arrayBuffer();
