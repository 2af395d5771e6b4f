input: {values: {id: [7, 8]}}
steps:
  - {url: "http://127.0.0.1:1/customers/${id}", columns: [name], cache: 36500d, retry: none}
