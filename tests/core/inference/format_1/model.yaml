features: !new:motet.core.nn.Fbank
    n_mels: 16
    normalize: false
output: !new:motet.core.nn.Output
    input_size: 16
    size: 6
