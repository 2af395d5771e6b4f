"""From a reply to records. Nothing here touches the network."""
