// Scrolls B-scans and switches overlays. A frame and its overlays change together, so none is seen on another's.
for (const figure of document.querySelectorAll("figure[data-source]")) {
  const slider = figure.querySelector("input[type=range]");
  const layers = figure.querySelector(".layers");
  let loading = false;

  async function show() {
    if (loading || layers.dataset.frame === slider.value) return;
    loading = true;
    const frame = slider.value;
    const fresh = [...layers.children].map((old) => {
      const image = Object.assign(new Image(), { alt: old.alt });
      Object.assign(image.dataset, old.dataset);
      image.src = `${figure.dataset.source}&frame=${frame}` + (old.dataset.segment ? `&segment=${old.dataset.segment}` : "");
      return image;
    });
    await Promise.allSettled(fresh.map((image) => image.decode()));
    layers.replaceChildren(...fresh);
    layers.dataset.frame = frame;
    figure.querySelector("output").textContent = `${Number(frame) + 1} of ${Number(slider.max) + 1}`;
    loading = false;
    switchOverlays();
    show();
  }

  function switchOverlays() {
    for (const box of figure.querySelectorAll("input[type=checkbox]")) {
      layers.querySelector(`[data-segment="${box.value}"]`).hidden = !box.checked;
    }
  }

  slider.addEventListener("input", show);
  figure.addEventListener("change", switchOverlays);
  layers.addEventListener("wheel", (event) => {
    if (slider.max === "0") return;
    event.preventDefault();
    slider.value = Number(slider.value) + Math.sign(event.deltaY);
    show();
  });
  show();
}
