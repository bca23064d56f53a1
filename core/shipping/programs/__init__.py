"""Programs that run ONNX exports without Motet or torch. An export holds one as `run.py`.

Each defines `load(folder)`, which returns a function of one recording's samples. The export sets
the constants at its top from the graphs' metadata, and appends a command line.
"""
