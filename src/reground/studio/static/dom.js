// Elements are built here and never from HTML strings, so what users type stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, { dataset, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.dataset, dataset);
  node.append(...children.filter(Boolean));
  return node;
}

export const quietButton = (text, onclick, more) => element("button", { className: "quiet", onclick, ...more }, text);

/** One child for each region, in order. A region keeps its node, and so the focus, for as long as it exists. */
export function showRegions(parent, regions, create, update) {
  for (const node of [...parent.children]) if (!regions.some(({ id }) => id === node.dataset.id)) node.remove();
  regions.forEach((region, index) => {
    const node = [...parent.children].find((child) => child.dataset.id === region.id) ?? create(region.id);
    node.dataset.id = region.id;
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    update(node, region, index);
  });
}

let toastTimer;
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 5000);
}
