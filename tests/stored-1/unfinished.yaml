connections:
  shop: {base_url: "http://127.0.0.1:1", headers: {X-Api-Key: "${secret:shop}"}, retry: none}
steps:
  - {connection: shop, url: orders, paginate: {type: page, total: total}}
  - {connection: shop, url: "customers/${id}"}
  - {connection: shop, url: notes, json: {id: "${id}"}}
