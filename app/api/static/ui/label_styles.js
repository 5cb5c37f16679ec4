// The marker of a label: a color and a shape for a class, or a color on a continuous scale for a number.

import { clamp } from "../plot/statistics.js";
import { createButton } from "./controls.js";
import { html, svg } from "./dom.js";
import { formatNumber } from "./format.js";

// Based on Okabe and Ito's colorblind-safe palette, adjusted for contrast on light and dark backgrounds.
const COLORS = ["#2a80c8", "#e69500", "#0aa177", "#d172a8", "#62bdf0", "#d9541a", "#8d6fd6", "#b0ab2a"];
const SHAPE_PATHS = [
  "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0z",
  "M0-1.3L1.2 .85H-1.2z",
  "M-.88-.88H.88V.88H-.88z",
  "M0-1.3L1.15 0L0 1.3L-1.15 0z",
  "M-.4-1.2H.4V-.4H1.2V.4H.4V1.2H-.4V.4H-1.2V-.4H-.4z",
  "M0 1.3L1.2-.85H-1.2z",
  "M0-.55L.6-1.15L1.15-.6L.55 0L1.15 .6L.6 1.15L0 .55L-.6 1.15L-1.15 .6L-.55 0L-1.15-.6L-.6-1.15z",
];
// The two lengths are coprime, so no combination repeats.
const MAX_STYLED_CLASSES = COLORS.length * SHAPE_PATHS.length;
const FALLBACK_STYLE = { color: "#8b939c", shape: SHAPE_PATHS[0] };
const VIRIDIS_STOPS = [
  [104, 62, 166],
  [58, 108, 176],
  [33, 148, 145],
  [92, 196, 100],
  [235, 210, 35],
];
// Clipped at each end of the color scale, so that outliers do not compress it.
const CLIPPED_FRACTION = 0.02;

/**
 * @typedef {object} LabelStyles
 * @property {(label: *) => {color: string, shape: string}} getStyle `shape` is an SVG path of radius 1.
 * @property {(label: *) => string} formatLabel
 * @property {(label: *) => Element} renderBadge The marker followed by the label.
 * @property {(onSelect: (name: ?string) => void, selectedName: ?string) => Element} renderLegend
 */

/**
 * Create the label styles of a model.
 * @param {object} card
 * @param {{values: object}[]} rows The sample, from which a regression takes its color scale.
 * @returns {LabelStyles}
 */
export function createLabelStyles(card, rows) {
  const styles = card.task === "regression" ? createNumberStyles(card, rows) : createClassStyles(card);
  function renderBadge(label) {
    if (label === null) return renderStyledBadge(FALLBACK_STYLE, "(none)");
    return renderStyledBadge(styles.getStyle(label), styles.formatLabel(label));
  }
  return { ...styles, renderBadge };
}

function renderStyledBadge({ color, shape }, text) {
  const marker = svg(
    "svg",
    { viewBox: "-1.4 -1.4 2.8 2.8", "aria-hidden": "true" },
    svg("path", { d: shape, fill: color }),
  );
  return html("span.badge", { title: text }, marker, html("bdi", text));
}

function createClassStyles({ classes: rowCountByClass }) {
  const allNames = Object.keys(rowCountByClass);
  const namesBySize = allNames.toSorted((a, b) => rowCountByClass[b] - rowCountByClass[a]);
  const largestClasses = new Set(namesBySize.slice(0, MAX_STYLED_CLASSES));
  const styledNames = allNames.filter((name) => largestClasses.has(name));
  const styleByName = new Map();
  for (const [index, name] of styledNames.entries()) {
    styleByName.set(name, { color: COLORS[index % COLORS.length], shape: SHAPE_PATHS[index % SHAPE_PATHS.length] });
  }

  function renderLegend(onSelect, selectedName) {
    function toggleClass(pressedButton, name) {
      const isSelected = pressedButton.ariaPressed === "false";
      for (const button of buttons) button.ariaPressed = String(isSelected && button === pressedButton);
      onSelect(isSelected ? name : null);
    }
    const buttons = styledNames.map((name) => {
      const badge = renderStyledBadge(styleByName.get(name), name);
      const onClick = ({ currentTarget }) => toggleClass(currentTarget, name);
      return createButton(badge, onClick, { "aria-pressed": String(name === selectedName) });
    });
    const unstyledCount = allNames.length - styledNames.length;
    const fallbackBadge = unstyledCount > 0 && renderStyledBadge(FALLBACK_STYLE, `${unstyledCount} rarer`);
    return html("div.legend", { role: "group", "aria-label": "Classes" }, buttons, fallbackBadge);
  }

  const getStyle = (label) => styleByName.get(String(label)) ?? FALLBACK_STYLE;
  return { getStyle, formatLabel: String, renderLegend };
}

function createNumberStyles(card, rows) {
  const labels = Float64Array.from(rows, (row) => row.values[card.label]).sort();
  let clippedCount = Math.floor(labels.length * CLIPPED_FRACTION);
  if (labels[clippedCount] === labels.at(-1 - clippedCount)) clippedCount = 0;
  const low = labels[clippedCount];
  const high = labels.at(-1 - clippedCount);

  function getStyle(label) {
    if (label === null) return FALLBACK_STYLE;
    const position = clamp((label - low) / (high - low || 1), 0, 1) * (VIRIDIS_STOPS.length - 1);
    const stopIndex = Math.min(Math.floor(position), VIRIDIS_STOPS.length - 2);
    const [start, end] = VIRIDIS_STOPS.slice(stopIndex);
    const channels = start.map((value, index) => Math.round(value + (end[index] - value) * (position - stopIndex)));
    return { color: `rgb(${channels})`, shape: SHAPE_PATHS[0] };
  }

  function renderLegend() {
    const background = `linear-gradient(to right, ${VIRIDIS_STOPS.map((stop) => `rgb(${stop})`)})`;
    return html(
      "div.legend.continuous",
      html("b", card.label),
      html("span", low > labels[0] && "≤ ", formatNumber(low)),
      html("span.gradient", { style: { background } }),
      html("span", high < labels.at(-1) && "≥ ", formatNumber(high)),
    );
  }

  return { getStyle, formatLabel: formatNumber, renderLegend };
}
