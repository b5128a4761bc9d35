// A reporter for node:test that writes Proctor's records.
'use strict';

const path = require('node:path');

/** @param {unknown} record */
const line = (record) => `${JSON.stringify(record)}\n`;

/**
 * @param {AsyncIterable<import('node:test/reporters').TestEvent>} events
 * @returns {AsyncGenerator<string>}
 */
module.exports = async function* report(events) {
  const own = process.execArgv.filter((option) => !option.startsWith('--test-reporter'));
  const argv = ['node', ...own, ...process.argv.slice(1)];
  yield line({ invocation: { argv, cwd: process.cwd(), options: process.env.NODE_OPTIONS ?? '' } });

  /** @type {string[]} The names of the suites around the next test. */
  const names = [];
  for await (const { type, data } of events) {
    if (type === 'test:start') {
      names.splice(data.nesting, Infinity, data.name);
    } else if (type === 'test:pass' || type === 'test:fail') {
      const file = path.relative('/proctor/work', (data.file ?? '').replace('file://', ''));
      const failed = type === 'test:fail';
      // A file that reports no test stands in for one under its own name.
      if (path.resolve(data.name) === data.file) {
        if (failed) yield line({ test: { id: file, status: 'broken' } });
      } else {
        const isSuite = data.details.type === 'suite';
        const id = [file, ...names.slice(0, data.nesting), data.name].join('::');
        const status = data.skip || data.todo ? 'skipped' : failed ? 'failed' : 'passed';
        if (!isSuite) yield line({ test: { id, status, ms: data.details.duration_ms } });
      }
    }
  }
  yield line('end');
};
