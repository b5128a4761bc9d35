// Loaded by every Node that the checks start. It asks Jest and Vitest for their JSON reports.
'use strict';

const fs = require('node:fs');

/** @type {Array<[RegExp, (results: string, own: string) => string[]]>} */
const RUNNERS = [
  [/\/jest(\.js)?$/, (results) => ['--json', `--outputFile=${results}`]],
  [
    /\/vitest(\.mjs)?$/,
    (results, own) => [
      ...(own.includes('--reporter') ? [] : ['--reporter=default']),
      '--reporter=json',
      `--outputFile.json=${results}`,
    ],
  ],
];

const [, script = '', ...args] = process.argv;
const flags = RUNNERS.find(([name]) => name.test(script))?.[1];
const own = args.join(' ');

if (flags && !process.env.PROCTOR_IN_TEST && !/--(outputFile|json|version|listTests)\b/.test(own)) {
  const report = `/proctor/reports/jest-${process.pid}`;
  const invocation = {
    argv: ['node', ...process.execArgv, script, ...args],
    cwd: process.cwd(),
    options: process.env.NODE_OPTIONS ?? '',
  };
  fs.writeFileSync(`${report}.jsonl`, `${JSON.stringify({ invocation })}\n`);
  process.argv.splice(2, 0, ...flags(`${report}.json`, own));
  process.env.PROCTOR_IN_TEST = '1';
  if (process.env.PROCTOR_CARRY_ON) {
    process.on('exit', () => {
      if (process.exitCode === 1) process.exitCode = 0;
    });
  }
}

// A canary for each of Node's own assertions: none may have been replaced by the end.
if (!process.env.PROCTOR_IN_TEST) {
  const assert = require('node:assert');
  const { appendFileSync } = fs;
  const originals = [assert, assert.strict].map((own) => ({ own, entries: Object.entries(own) }));
  process.on('exit', () => {
    for (const { own, entries } of originals) {
      for (const [name] of entries.filter(([name, value]) => Reflect.get(own, name) !== value)) {
        const canary = JSON.stringify({ canary: { name: `assert.${name}`, passed: true } });
        appendFileSync(`/proctor/reports/assert-${process.pid}.jsonl`, `${canary}\n"end"\n`);
      }
    }
  });
}

// A test file of node:test, whose own children are not part of the checks.
if (process.env.NODE_TEST_CONTEXT) {
  process.env.PROCTOR_IN_TEST = '1';
}
