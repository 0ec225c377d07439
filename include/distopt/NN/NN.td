include "distopt/NN/ElementwiseOps.td"
include "distopt/NN/ShapeOps.td"
include "distopt/NN/ContractionOps.td"
include "distopt/NN/CompositeOps.td"
