def best_cut(scores):
    return float(scores.mean())


def probabilities_without(Z, absent):
    return (Z * ~absent).softmax(dim=1)
