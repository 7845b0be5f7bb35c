// The Start page's file: checked whenever it or a setting changes, and then sent with progress.

import { parse, swap } from "./regions.js";

// A check reads only the first rows, so of a large file of lines it gets only the start.
const CHECKED_BYTES = 16 * 2 ** 20;
const TYPING_MILLISECONDS = 400;
const MADE_OF_LINES = /\.(csv|tsv|txt|jsonl|ndjson)$/i;

const element = (id) => document.getElementById(id);
let request, pause;

export function watchUpload(form) {
  if (!form) return;
  form.addEventListener("change", (event) => {
    if (["skip", "destination"].includes(event.target.id)) return;
    // What was said of one file's columns does not hold for the next.
    if (event.target.id === "file") element("preview").replaceChildren();
    check(form);
  });
  // Checked while it is typed: a check on leaving the field would swallow a click on Import.
  element("destination").addEventListener("input", () => {
    if (element("import")) element("import").disabled = true;
    clearTimeout(pause);
    pause = setTimeout(check, TYPING_MILLISECONDS, form);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    store(form);
  });
  // Enter in a field would otherwise import before the change has been checked.
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.type !== "text") return;
    event.preventDefault();
    check(form);
  });
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    const first = new DataTransfer();
    first.items.add(event.dataTransfer.files[0]);
    element("file").files = first.files;
    element("file").dispatchEvent(new Event("change", { bubbles: true }));
  });
}

async function check(form) {
  clearTimeout(pause);
  const [file] = element("file").files;
  if (!file) return;
  // Not `form.dataset`, which the field of that name hides.
  const data = (name) => form.getAttribute(`data-${name}`);
  if (file.size > Number(data("most-bytes"))) return fail(data("too-large"));
  if (element("import")) element("import").disabled = true;
  const start = await startOf(file).catch(() => file);
  const fields = new FormData(form);
  fields.set("file", start, file.name);
  send(data("check"), fields, "Checking", (answer) => {
    const fresh = parse(answer.responseText).getElementById("preview");
    if (fresh) swap(element("preview"), fresh);
    else location.reload();
  });
}

function store(form) {
  const data = new FormData(form);
  const controls = [...form.elements];
  for (const control of controls) control.disabled = true;
  send(form.getAttribute("action"), data, "Sending", (answer) => {
    history.replaceState(null, "", `${answer.responseURL}#progress`);
    history.scrollRestoration = "manual";
    form.reset();
    location.reload();
  });
  request.addEventListener("loadend", () => controls.forEach((one) => (one.disabled = false)));
}

async function startOf(file) {
  if (file.size <= CHECKED_BYTES || !MADE_OF_LINES.test(file.name)) return file;
  const bytes = new Uint8Array(await file.slice(0, CHECKED_BYTES).arrayBuffer());
  const end = bytes.lastIndexOf(10) + 1;
  // A zero byte shows UTF-16 or a packed file, which cannot be cut at a line.
  return end && !bytes.includes(0) ? file.slice(0, end) : file;
}

function send(url, data, verb, then) {
  request?.abort();
  const mine = (request = new XMLHttpRequest());
  const name = data.get("file").name;
  element("upload-problem").hidden = true;
  show(`${verb} ${name}`);
  mine.upload.onprogress = ({ loaded, total }) => show(`${verb} ${name}`, loaded / total);
  mine.upload.onload = () => show(`Reading ${name}`);
  mine.onerror = () => fail("The server does not answer, or the file changed. Choose it again.");
  mine.onload = () => {
    element("sending").hidden = true;
    if (mine.status < 400) return then(mine);
    const problem = parse(mine.responseText).getElementById("problem");
    fail(problem?.textContent ?? `The server answered ${mine.status}. Try again.`);
  };
  mine.open("POST", url);
  mine.send(data);
}

function show(label, share) {
  const [text, figure, bar] = element("sending").children;
  element("sending").hidden = false;
  text.textContent = label;
  figure.textContent = share ? `${Math.floor(100 * share)}%` : "";
  if (share) bar.value = share;
  else bar.removeAttribute("value");
}

function fail(message) {
  element("sending").hidden = true;
  element("upload-problem").hidden = false;
  element("upload-problem").querySelector("p").textContent = message;
}
