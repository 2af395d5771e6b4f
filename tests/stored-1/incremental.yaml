steps:
  - url: http://127.0.0.1:1/orders
    paginate: {type: page, total: total}
    incremental: {path: at, param: since}
    retry: none
