// Appended to a profile page: uses it as a reader would, and replaces it with a JSON record of what it showed.
const getTexts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent);
const clickHeading = (text) => [...document.querySelectorAll("#regions th button")].find((button) => button.textContent === text).click();
const canvas = document.getElementById("timeline");
const captureView = () => [document.getElementById("range").value, canvas.toDataURL()];

const results = { split: getTexts("#split > div"), byTime: getTexts(".region td:first-child") };
clickHeading("directive");
results.byName = getTexts(".region td:first-child");
document.querySelector(".region").click();
results.details = getTexts(".detail td:first-child");
results.directives = getTexts(".directive td:last-child");
results.costs = getTexts(".directive td:first-child");
results.sourceLines = getTexts(".source td:last-child");
results.linksResolve = [...document.querySelectorAll("a")].map((link) => Boolean(document.querySelector(link.hash)));
results.imageCount = document.images.length;

const [wholeView, { left, top }] = [captureView(), canvas.getBoundingClientRect()];
canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: left + canvas.clientWidth - 5, clientY: top + canvas.clientHeight - 40 }));
results.tooltip = document.getElementById("tooltip").textContent;
canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: -600, clientX: left + 200, clientY: top + 30 }));
results.zoomChanges = captureView().map((part, index) => part !== wholeView[index]);
document.getElementById("zoom-reset").click();
results.resetRestores = captureView()[0] === wholeView[0];
document.body.textContent = JSON.stringify(results).replace(/[<>&]/g, (character) => `\\u00${character.charCodeAt(0).toString(16)}`);
