"""From a row to a request. Nothing here touches the network."""
