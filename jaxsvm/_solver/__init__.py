"""The one solver: minimise ½βᵀKβ + qᵀβ over a box, with the sum of β fixed on up to two groups."""
