"""Where rows should live: `budget` measures what there is, and `plan` decides from that alone."""
