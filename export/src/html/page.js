"use strict";
// Adds search, the colour scheme switch and printing. It never creates markup from text.
{
  const SEARCH_DELAY_MS = 120;
  // Only the first matches are expanded and highlighted, so that a short query stays fast.
  const MAX_EXPANDED_ITEM_COUNT = 200;
  const MAX_HIGHLIGHT_COUNT = 2000;

  const searchInput = document.getElementById("search");
  const matchCountOutput = document.getElementById("match-count");
  const items = Array.from(document.querySelectorAll(".item"));
  const containers = document.querySelectorAll("section, details:has(.item)");
  // The elements that a search or a print has opened, which are closed again after it.
  const openedBySearch = [];
  const openedByPrint = [];
  let itemTexts = null;
  let searchTimer = 0;

  const listTextNodes = (element) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    return nodes;
  };

  const openAncestors = (element, openedElements) => {
    for (let parent = element; parent; parent = parent.parentElement) {
      if (parent.localName === "details" && !parent.open) {
        parent.open = true;
        openedElements.push(parent);
      }
    }
  };

  const closeElements = (elements) => {
    for (const element of elements.splice(0)) element.open = false;
  };

  // Opens the parts of `item` that contain one of `terms`, and adds their positions to `ranges`.
  const revealMatches = (item, terms, ranges) => {
    const pattern = new RegExp(terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|"), "gi");
    for (const node of listTextNodes(item)) {
      for (const match of node.data.matchAll(pattern)) {
        openAncestors(node.parentElement, openedBySearch);
        if (ranges.length === MAX_HIGHLIGHT_COUNT) break;
        const endOffset = match.index + match[0].length;
        ranges.push(new StaticRange({ startContainer: node, startOffset: match.index, endContainer: node, endOffset }));
      }
    }
  };

  // Shows the items that contain every word of the query.
  const applySearch = () => {
    clearTimeout(searchTimer);
    closeElements(openedBySearch);
    const terms = searchInput.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isSearching = terms.length > 0;
    itemTexts ??= items.map((item) => listTextNodes(item).map((node) => node.data).join(" ").toLowerCase());
    const ranges = [];
    let matchCount = 0;
    items.forEach((item, index) => {
      item.hidden = !terms.every((term) => itemTexts[index].includes(term));
      if (isSearching && !item.hidden && ++matchCount <= MAX_EXPANDED_ITEM_COUNT) revealMatches(item, terms, ranges);
    });
    for (const container of containers) {
      container.hidden = isSearching && !container.querySelector(".item:not([hidden])");
    }
    document.body.classList.toggle("searching", isSearching);
    matchCountOutput.value = isSearching ? `${matchCount} ${matchCount === 1 ? "match" : "matches"}` : "";
    CSS.highlights?.set("match", new Highlight(...ranges));
  };

  const clearSearch = () => {
    searchInput.value = "";
    applySearch();
  };

  searchInput.addEventListener("input", () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(applySearch, SEARCH_DELAY_MS);
  });

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/" && event.target !== searchInput) {
      event.preventDefault();
      searchInput.focus();
      searchInput.select();
    } else if (event.key === "Enter" && event.target === searchInput) {
      applySearch();
    } else if (event.key === "Escape" && document.body.classList.contains("searching")) {
      clearSearch();
    }
  });

  // A link's target can be folded, or hidden by the search.
  document.addEventListener("click", (event) => {
    const target = document.getElementById(event.target.closest("a")?.hash.slice(1));
    if (target?.closest("[hidden]")) clearSearch();
    openAncestors(target, []);
  });

  document.getElementById("theme").addEventListener("click", () => {
    const { dataset } = document.documentElement;
    const scheme = dataset.scheme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    dataset.scheme = scheme === "dark" ? "light" : "dark";
  });

  addEventListener("beforeprint", () => {
    for (const element of document.querySelectorAll("details:not(.folded, [open])")) {
      element.open = true;
      openedByPrint.push(element);
    }
  });
  addEventListener("afterprint", () => closeElements(openedByPrint));

  document.getElementById("controls").hidden = false;
}
