// A real OAuth 2 server with a small API behind it, on loopback. The argument is the tokens' life in seconds.
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

// Unlike `import`, `require` looks in NODE_PATH.
const entry = createRequire(import.meta.url).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(entry));

const life = Number(process.argv[2]);
const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;

const inBrowser = {
  application_type: "native",
  grant_types: ["authorization_code", "refresh_token"],
  redirect_uris: ["http://127.0.0.1/callback", "https://app.example/done"],
};
const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "machine",
      client_secret: "machine secret+/=%",
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
    { client_id: "public", token_endpoint_auth_method: "none", ...inBrowser },
  ],
  features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
  pkce: { required: () => true },
  clockTolerance: 0,
  rotateRefreshToken: true, // A refresh token that is used twice revokes the whole grant.
  issueRefreshToken: () => true,
  expiresWithSession: () => false,
  ttl: { AccessToken: life, ClientCredentials: life },
});

const counts = { granted: 0, refused: 0, expired: 0, mostAtOnce: 0 };
provider.on("grant.success", () => counts.granted++);
provider.on("grant.error", () => counts.refused++);
const handle = provider.callback();
let busy = 0;

async function agree(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = params.login_hint ?? "first";
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

async function api(request, send) {
  const value = request.headers.authorization?.replace("Bearer ", "") ?? "none";
  const token = (await provider.AccessToken.find(value)) ?? (await provider.ClientCredentials.find(value));
  if (!token) {
    counts.expired++;
    return send(401, { error: "invalid_token" });
  }
  counts.mostAtOnce = Math.max(counts.mostAtOnce, ++busy);
  await new Promise((resolve) => setTimeout(resolve, 100));
  busy--;
  send(200, { item: request.url.split("/").pop(), account: token.accountId ?? token.clientId });
}

server.on("request", (request, response) => {
  const send = (status, body) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  if (request.url === "/counts") send(200, counts);
  else if (request.url.startsWith("/interaction/")) agree(request, response);
  else if (request.url.startsWith("/api/")) api(request, send);
  else handle(request, response);
});
console.log(`ready ${issuer}`);
