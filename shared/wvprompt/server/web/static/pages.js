// Every page works without this. It keeps a refused form as it was filled in, shows an upload's
// progress, and refreshes whatever is marked `data-live`.

const ACCEPT = "text/html, application/problem+json";
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function say(form, role, text) {
  form.querySelector(".said")?.remove();
  if (!text) return;
  const note = document.createElement("p");
  note.className = role === "alert" ? "said note bad" : "said muted";
  note.role = role;
  note.textContent = text;
  form.append(note);
  if (role === "alert") note.scrollIntoView({ block: "nearest" });
}

function showResult(form, html) {
  const result = document.getElementById(form.dataset.result);
  result.replaceChildren(...parse(html).getElementById(result.id).childNodes);
  const { files } = form.querySelector("[type=file]");
  result.querySelectorAll("li").forEach((item, index) => {
    const image = new Image();
    image.alt = files[index].name;
    image.src = URL.createObjectURL(files[index]);
    image.onload = () => item.prepend(image);
  });
}

// XMLHttpRequest, because fetch reports nothing of an upload's progress.
function send(form) {
  const request = new XMLHttpRequest();
  request.open("POST", form.action);
  request.setRequestHeader("Accept", ACCEPT);
  request.upload.onprogress = ({ loaded, total }) => {
    const uploading = `Uploading: ${Math.floor((100 * loaded) / total)}%`;
    say(form, "status", loaded < total ? uploading : form.dataset.busy);
  };
  request.onloadend = () => {
    form.ariaBusy = null;
    say(form);
    if (request.status === 401) {
      say(form, "alert", "You are signed out. Reload the page to sign in again.");
    } else if (request.getResponseHeader("Content-Type") === "application/problem+json") {
      say(form, "alert", JSON.parse(request.responseText).detail);
    } else if (request.status !== 200) {
      say(form, "alert", "The service did not answer. It may be down, or the file too large.");
    } else if (form.dataset.result) {
      showResult(form, request.responseText);
    } else {
      history.replaceState(null, "", location.pathname + location.search); // or no reload follows
      location.assign(request.responseURL);
    }
  };
  form.ariaBusy = "true";
  if (form.dataset.result) document.getElementById(form.dataset.result).replaceChildren();
  request.send(new FormData(form));
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if ("plain" in form.dataset) return;
  event.preventDefault();
  if (!form.ariaBusy && (!form.dataset.confirm || confirm(form.dataset.confirm))) send(form);
});

document.addEventListener("change", ({ target }) => {
  if (target.form?.dataset.result && target.files?.length) target.form.requestSubmit();
});

for (const zone of document.querySelectorAll(".drop")) {
  const input = zone.querySelector("input");
  zone.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    input.files = event.dataTransfer.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  };
}

for (const button of document.querySelectorAll("[data-print]")) button.onclick = () => print();

// A live part holds nothing that takes focus, so replacing it never moves the keyboard's place.
async function refresh(part) {
  const reply = await fetch(location.href).catch(() => null);
  const down = !reply || reply.status >= 429;
  document.getElementById("offline").hidden = !down;
  if (!down) {
    const fresh = parse(await reply.text()).querySelector("[data-live]");
    if (!fresh) return location.reload();
    part.replaceChildren(...fresh.childNodes);
  }
  setTimeout(refresh, 1000, part);
}

const live = document.querySelector("[data-live]");
if (live) setTimeout(refresh, 1000, live);
