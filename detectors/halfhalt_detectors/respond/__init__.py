"""From a finding or an order to a command, and on to its receipt: ladder, then dispatch, then outbox."""
