connections:
  browser:
    base_url: http://127.0.0.1:9/
    auth:
      type: oauth2
      grant: authorization_code
      authorize_url: authorize
      token_url: token
      client_id: app
      client_secret: ${secret:client}
      client_in: body
      scopes: [read, write]
  given:
    base_url: http://127.0.0.1:9/
    auth:
      type: oauth2
      grant: refresh_token
      refresh_token: ${secret:first}
      token_url: token
      client_id: app
      client_secret: ${secret:client}
      client_in: body
steps:
  - {connection: browser, url: items}
