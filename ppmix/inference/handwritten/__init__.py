"""K-means, EM, mean-field VB, Gibbs and collapsed Gibbs, each written once for every family."""
