"""From a graph and the sizes of its inputs to statements on strided buffers."""
