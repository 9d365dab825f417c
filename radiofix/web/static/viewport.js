// Metres to pixels and back, and the gestures that pan and zoom.

const SCALES = [0.05, 400]; // pixels per metre
const CLICK_PX = 5;
const TAP_PX = 10;
const TAP_MS = 500; // a finger that stays longer is resting

export class Viewport {
  scale = 10;
  flip = -1; // the screen's y runs down
  left = 0; // the pixel of x = 0, y = 0
  top = 0;
  width = 0;
  height = 0;
  touched = false; // by the user, since the last fit
  onMove = () => {};
  onClick = () => {};
  onHover = () => {};
  onDrag = () => {}; // the user pans
  onGrab = () => null; // at a press: null, or {move(px, py), drop(), cancel()} to drag that and not the view

  px(x) {
    return this.left + x * this.scale;
  }
  py(y) {
    return this.top + y * this.scale * this.flip;
  }
  metres(px, py) {
    return { x: (px - this.left) / this.scale, y: ((py - this.top) / this.scale) * this.flip };
  }

  shows(x, y, marginPx = 0) {
    const [px, py] = [this.px(x), this.py(y)];
    return px > marginPx && px < this.width - marginPx && py > marginPx && py < this.height - marginPx;
  }

  /** Fills the view with a box, [x0, y0, x1, y1], clear of the panels at its edges. */
  fit([x0, y0, x1, y1]) {
    const across = (this.width - Math.min(56, 0.06 * this.width)) / Math.max(Math.abs(x1 - x0), 8);
    const down = (this.height - Math.min(144, 0.3 * this.height)) / Math.max(Math.abs(y1 - y0), 8);
    this.scale = Math.max(Math.min(across, down), SCALES[0]);
    this.centre((x0 + x1) / 2, (y0 + y1) / 2);
  }

  centre(x, y) {
    this.pan(this.width / 2 - this.px(x), this.height / 2 - this.py(y));
  }

  pan(right, down) {
    this.left += right;
    this.top += down;
    this.onMove();
  }

  zoom(factor, px = this.width / 2, py = this.height / 2) {
    const { x, y } = this.metres(px, py);
    this.scale = Math.min(Math.max(this.scale * factor, SCALES[0]), SCALES[1]);
    this.touched = true;
    this.pan(px - this.px(x), py - this.py(y));
  }

  listenTo(surface) {
    const fingers = new Map();
    let press = null; // of a lone pointer: {px, py, atMs, slackPx, moved, grabbed}
    const end = (how) => {
      press?.grabbed?.[how]?.();
      press = null;
    };
    surface.onpointerdown = ({ button, pointerId, pointerType, timeStamp, offsetX: px, offsetY: py }) => {
      if (button) return;
      surface.setPointerCapture(pointerId);
      fingers.set(pointerId, [px, py]);
      end("cancel");
      if (fingers.size > 1) return;
      const slackPx = pointerType === "mouse" ? CLICK_PX : TAP_PX;
      press = { px, py, atMs: timeStamp, slackPx, moved: false, grabbed: this.onGrab(px, py) };
    };
    surface.onpointermove = ({ pointerId, offsetX: px, offsetY: py }) => {
      if (!fingers.has(pointerId)) return this.onHover(px, py);
      const [fromX, fromY] = fingers.get(pointerId);
      const other = [...fingers].find(([id]) => id !== pointerId)?.[1];
      fingers.set(pointerId, [px, py]);
      if (press) press.moved ||= Math.hypot(px - press.px, py - press.py) > press.slackPx;
      if (other) {
        const spread = (x, y) => Math.max(Math.hypot(x - other[0], y - other[1]), 1);
        this.zoom(spread(px, py) / spread(fromX, fromY), ...other);
      } else if (press?.moved && press.grabbed) press.grabbed.move(px, py);
      else if (press?.moved) this.#drag(px - fromX, py - fromY);
    };
    surface.onpointerup = ({ pointerId, pointerType, timeStamp, offsetX: px, offsetY: py }) => {
      if (!fingers.delete(pointerId) || !press) return;
      const clicked = !press.moved && (pointerType === "mouse" || timeStamp - press.atMs < TAP_MS);
      end(press.moved ? "drop" : "cancel");
      if (clicked) this.onClick(px, py);
    };
    surface.onpointercancel = ({ pointerId }) => {
      fingers.delete(pointerId);
      end("cancel");
    };
    surface.onpointerleave = () => this.onHover(Number.NaN, Number.NaN);
    surface.onwheel = (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.0015)), event.offsetX, event.offsetY);
    };
  }

  /** Arrows pan, + and - zoom, and Enter clicks in the middle. */
  listenToKeys(surface) {
    surface.onkeydown = (event) => {
      const stepPx = event.shiftKey ? 4 : 40;
      const action = {
        ArrowLeft: () => this.#drag(stepPx, 0),
        ArrowRight: () => this.#drag(-stepPx, 0),
        ArrowUp: () => this.#drag(0, stepPx),
        ArrowDown: () => this.#drag(0, -stepPx),
        "+": () => this.zoom(1.5),
        "=": () => this.zoom(1.5),
        "-": () => this.zoom(1 / 1.5),
        Enter: () => this.onClick(this.width / 2, this.height / 2),
      }[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    };
  }

  #drag(right, down) {
    this.touched = true;
    this.onDrag();
    this.pan(right, down);
  }
}
