"use strict";

// Fills a grid of 50 by 20 dots, column by column. Each dot is the round cap of a line of no length.
function drawCrowd(crowd) {
  const paths = crowd.querySelectorAll("path");
  let dot = 0;
  crowd.querySelectorAll("b").forEach((count, kind) => {
    let outline = "";
    for (const end = dot + Number(count.textContent); dot < end; dot++) {
      outline += `M${Math.floor(dot / 20) + 0.5} ${(dot % 20) + 0.5}h0`;
    }
    paths[kind].setAttribute("d", outline);
  });
}

// What each position of a slider holds, before the four counts of its crowd.
const FIELDS = ["threshold", "sensitivity", "specificity", "ppv", "npv", "tp", "fn", "fp", "tn", "flagged", "missed"];

function connectSlider(slider) {
  const positions = JSON.parse(slider.dataset.positions);
  const input = slider.querySelector("input");
  const crowd = slider.querySelector(".crowd");
  const update = () => {
    const shown = positions[input.value];
    for (const field of slider.querySelectorAll("[data-show]")) {
      field.textContent = shown[FIELDS.indexOf(field.dataset.show)];
    }
    input.setAttribute("aria-valuetext", shown[0]);
    crowd.querySelectorAll("b").forEach((count, kind) => (count.textContent = shown[FIELDS.length + kind]));
    drawCrowd(crowd);
  };
  input.addEventListener("input", update);
  update();
}

// In a notebook's frame, following the link itself would load the notebook in place of the report.
function follow(event) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  location.hash = event.currentTarget.getAttribute("href");
  arrive().scrollIntoView();
}

// Opens what the address names, and takes the keyboard there. Back and Forward restore the scrolling themselves.
function arrive() {
  const target = document.getElementById(location.hash.slice(1)) || document.querySelector("main");
  if (target.matches("details")) target.open = true;
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  return target;
}

// A name that may be too long for a line breaks after its underscores, not in the middle of a word.
for (const element of document.querySelectorAll("main :is(h1, h3, p, pre, th, td div, small, a, b, span, figcaption)")) {
  const long = element.matches("th") ? /\S{12,}/g : /\S{25,}/g;
  for (const node of [...element.childNodes].filter((node) => node.data?.match(long))) {
    const ends = [...node.data.matchAll(long)].flatMap((name) =>
      [...name[0].matchAll(/[_/\\]/g)].map((mark) => name.index + mark.index + 1),
    );
    for (const end of ends.reverse()) node.splitText(end).before(document.createElement("wbr"));
  }
}

const overflows = new ResizeObserver((changes) => {
  for (const { target } of changes) target.previousElementSibling.hidden = target.scrollWidth <= target.clientWidth + 1;
});
document.querySelectorAll(".scroll, .drawing").forEach((box) => overflows.observe(box));

// The menu takes more lines on a narrow screen, and must not cover the heading that it leads to.
const menu = document.querySelector("nav");
const clearMenu = () => (document.documentElement.style.scrollPaddingTop = `${menu.offsetHeight + 16}px`);
addEventListener("resize", clearMenu);
clearMenu();

addEventListener("hashchange", arrive);
if (location.hash) arrive();
document.querySelectorAll(".picture .crowd").forEach(drawCrowd);
document.querySelectorAll(".slider").forEach(connectSlider);
document.querySelectorAll("a").forEach((link) => link.addEventListener("click", follow));

// Paper has no drawers to open.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  closed.forEach((drawer) => (drawer.open = true));
  addEventListener("afterprint", () => closed.forEach((drawer) => (drawer.open = false)), { once: true });
});
