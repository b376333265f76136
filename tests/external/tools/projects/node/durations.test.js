import assert from "node:assert";
import test from "node:test";
import ms from "ms";

test("reads a duration", () => assert.equal(ms("2s"), 2000));
