"""How targets depend on the activation wᵀφ: a file for each likelihood."""
