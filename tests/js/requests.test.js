import assert from "node:assert/strict";
import { test } from "node:test";

import { coalesceCalls } from "../../app/api/static/api/coalescing.js";
import { parseApiOptions, parseOptionValue } from "../../app/api/static/api/schema.js";
import { buildColumnOptions } from "../../app/api/static/model/column_options.js";
import { buildFilter } from "../../app/api/static/query/filter.js";
import { toClassWeights, toThreshold } from "../../app/api/static/query/threshold.js";
import { findRows } from "../../app/api/static/rows/row_search.js";
import { parseVector } from "../../app/api/static/ui/vector_parsing.js";
import { assertClose, makeRange, makeRows } from "./support.js";

const COLUMNS = [
  { name: "rooms", type: "number" },
  { name: "city", type: "category" },
];

function buildFilterFrom(...triples) {
  return buildFilter(
    triples.map(([column, operator, text = ""]) => ({ column, operator, text })),
    COLUMNS,
  );
}

test("coalesceCalls runs once more for all calls during a run", async () => {
  let runCount = 0;
  const run = coalesceCalls(async () => void runCount++);
  await Promise.all([run(), run(), run()]);
  assert.equal(runCount, 2);
});

test("coalesceCalls runs again after a rejection", async () => {
  const results = [() => Promise.reject(new Error("failed")), () => Promise.resolve("succeeded")];
  const run = coalesceCalls(() => results.shift()());
  const [first, second] = await Promise.allSettled([run(), run()]);
  assert.equal(first.status, "rejected");
  assert.equal(second.value, "succeeded");
});

test("parseApiOptions resolves references and unions", () => {
  const properties = {
    file: { type: "string" },
    metric: { anyOf: [{ const: "auto", type: "string" }, { $ref: "#/components/schemas/Metric" }, { type: "null" }] },
  };
  const operation = { requestBody: { content: { "application/json": { schema: { properties } } } } };
  const paths = new Proxy({}, { get: () => ({ post: operation, patch: operation }) });
  const { refit } = parseApiOptions({
    paths,
    components: { schemas: { Metric: { enum: ["cosine"], type: "string" } } },
  });
  assert.deepEqual([...refit.keys()], ["metric"]);
  assert.deepEqual(refit.get("metric").choices, ["cosine"]);
  assert.ok(refit.get("metric").hasAuto);
});

test("parseOptionValue parses only the types that the option accepts", () => {
  assert.equal(parseOptionValue({ types: ["integer", "string"] }, "5"), 5);
  assert.equal(parseOptionValue({ types: ["string"] }, "2024"), "2024");
  assert.deepEqual(parseOptionValue({ types: ["object", "string"] }, '{"a": 2}'), { a: 2 });
});

test("buildColumnOptions lists no label and infers the task of a new one", () => {
  const usageByName = new Map([
    ["a", "numbers"],
    ["b", "numbers"],
    ["day", ""],
  ]);
  const body = buildColumnOptions({ label: "a", task: "regression" }, { label: "b", task: "", usageByName });
  assert.deepEqual(body, { label: "b", task: "auto", numbers: "a", categories: "", text: "", ignore: "" });
});

test("buildFilter combines the conditions of a column and types their operands", () => {
  const { filter } = buildFilterFrom(["rooms", "gte", "2"], ["rooms", "lt_query"], ["city", "in", "York, 7"]);
  assert.deepEqual(filter, { rooms: { gte: 2, lt: { query: "rooms" } }, city: { in: ["York", "7"] } });
});

test("buildFilter skips a condition without an operand", () => {
  assert.equal(buildFilterFrom(["city", "eq", " "]).filter, undefined);
});

test("buildFilter keeps every inequality of a column", () => {
  const { filter } = buildFilterFrom(["city", "is_present"], ["city", "ne", "York"]);
  assert.deepEqual(filter, { city: { ne: null, not_in: ["York"] } });
});

test("buildFilter reports a repeated operator", () => {
  assert.equal(buildFilterFrom(["rooms", "lt", "2"], ["rooms", "lt", "3"]).duplicates[0].text, "3");
});

test("toThreshold inverts toClassWeights", () => {
  assertClose(toThreshold("yes", toClassWeights("yes", 0.2), { no: 90, yes: 10 }), 0.2);
});

test("toThreshold of balanced weights is the positive rate", () => {
  assertClose(toThreshold("yes", "balanced", { no: 90, yes: 10 }), 0.1);
});

test("findRows pages through matches across requests", async () => {
  const rows = makeRows({ name: makeRange(100).map((id) => (id % 30 === 0 ? "Match" : null)) });
  const fetchRows = async (offset, limit) => ({ rows: rows.slice(offset, offset + limit), total: rows.length });
  const options = { searchText: "ATC", pageSize: 2, valuesPerRow: 10_000 };
  const firstPage = await findRows(fetchRows, { ...options, offset: 0 });
  const secondPage = await findRows(fetchRows, { ...options, offset: firstPage.nextOffset });
  assert.deepEqual(
    [...firstPage.rows, ...secondPage.rows].map(({ id }) => id),
    [0, 30, 60, 90],
  );
  assert.equal(secondPage.nextOffset, null);
});

test("parseVector accepts brackets, commas and whitespace", () => {
  assert.deepEqual(parseVector("[1, -2.5\n3e2]", 3), [1, -2.5, 300]);
});

test("parseVector rejects a wrong length and a non-number", () => {
  assert.throws(() => parseVector("1 2", 3), /Expected 3 numbers, but found 2/);
  assert.throws(() => parseVector("1 two", 2), /“two” is not a number/);
});
