"""Link prediction by time: each edge is an event, to be told from what came before it."""
