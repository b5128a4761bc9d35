// A signed-in Chromium, for a script that runs in a repository with `proctor` on PATH.

const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const sh = (script) => execFileSync("sh", ["-ec", script], { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 }).trim();

async function signIn() {
  const browser = await chromium.launch({ executablePath: sh("command -v chromium"), args: ["--disable-quic"] });
  const page = await (await browser.newContext({ viewport: { width: 1500, height: 900 } })).newPage();
  const link = sh("proctor ui");
  await page.goto(link);
  await page.waitForSelector("#filters");
  return { browser, page, link, origin: new URL(link).origin };
}

module.exports = { sh, signIn };
