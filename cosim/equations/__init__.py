"""A model's sorted equations, as the Modelica compiler produced them."""
