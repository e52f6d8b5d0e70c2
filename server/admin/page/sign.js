// SigV4 for GET. Browsers offer SHA-256 only to HTTPS and localhost, and a storage network is often neither.

const primes = [];
for (let n = 2; primes.length < 64; n++) if (primes.every((p) => n % p)) primes.push(n);
const fractionBits = (x) => ((x % 1) * 2 ** 32) | 0;
const START = primes.slice(0, 8).map((p) => fractionBits(Math.sqrt(p)));
const ROUNDS = primes.map((p) => fractionBits(Math.cbrt(p)));
const turn = (x, n) => (x >>> n) | (x << (32 - n));

function compress(state, block) {
  const w = Array.from({ length: 16 }, (_, i) => block.getInt32(4 * i));
  for (let i = 16; i < 64; i++) {
    const [x, y] = [w[i - 15], w[i - 2]];
    w[i] = (w[i - 16] + (turn(x, 7) ^ turn(x, 18) ^ (x >>> 3)) + w[i - 7] + (turn(y, 17) ^ turn(y, 19) ^ (y >>> 10))) | 0;
  }
  const end = ROUNDS.reduce(([a, b, c, d, e, f, g, h], k, i) => {
    const first = h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + ((e & f) ^ (~e & g)) + k + w[i];
    const second = (turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    return [(first + second) | 0, a, b, c, (d + first) | 0, e, f, g];
  }, state);
  return state.map((word, i) => (word + end[i]) | 0);
}

function sha256(bytes) {
  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / 64) * 64);
  padded.set([...bytes, 0x80]);
  new DataView(padded.buffer).setUint32(padded.length - 4, bytes.length * 8);
  let state = START;
  for (let at = 0; at < padded.length; at += 64) state = compress(state, new DataView(padded.buffer, at));
  return state.flatMap((word) => [24, 16, 8, 0].map((shift) => (word >>> shift) & 255));
}

const utf8 = (text) => new TextEncoder().encode(text);
const hex = (bytes) => bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");

function hmac(key, text) {
  const short = key.length > 64 ? sha256(key) : key;
  const masked = (mask) => Array.from({ length: 64 }, (_, i) => (short[i] ?? 0) ^ mask);
  return sha256([...masked(0x5c), ...sha256([...masked(0x36), ...utf8(text)])]);
}

// The path needs no escaping, and has no query.
export function signedHeaders({ accessKey, secretKey }, path) {
  const time = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
  const scope = [time.slice(0, 8), "us-east-1", "s3", "aws4_request"];
  const emptyHash = hex(sha256([]));
  const names = "host;x-amz-content-sha256;x-amz-date";
  const lines = [`host:${location.host}`, `x-amz-content-sha256:${emptyHash}`, `x-amz-date:${time}`];
  const canonical = ["GET", path, "", ...lines, "", names, emptyHash].join("\n");
  const toSign = ["AWS4-HMAC-SHA256", time, scope.join("/"), hex(sha256(utf8(canonical)))].join("\n");
  const signature = hex([...scope, toSign].reduce(hmac, utf8(`AWS4${secretKey}`)));
  return {
    "x-amz-content-sha256": emptyHash,
    "x-amz-date": time,
    authorization: `AWS4-HMAC-SHA256 Credential=${accessKey}/${scope.join("/")}, SignedHeaders=${names}, Signature=${signature}`,
  };
}
