"""Source text from programs: dialects, emitters, the sorting miner's schedule, and packs."""
