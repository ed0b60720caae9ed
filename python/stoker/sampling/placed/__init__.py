"""Carries out a placement: puts a graph's parts where the sampler will read them."""
