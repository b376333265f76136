// Answers with the words of a message, sorted.

import { text } from "node:stream/consumers";

console.log((await text(process.stdin)).trim().split(/\s+/).sort().join(" "));
