from types import SimpleNamespace


def vocabulary(*pieces):
    return SimpleNamespace(pieces=["<pad>", "<unk>", *pieces], blank_id=0)
