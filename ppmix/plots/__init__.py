"""Pictures of results, drawn with Matplotlib. These names serve pictures of your own."""

from ppmix.plots.planes import draw_centre, draw_ellipse
from ppmix.plots.style import blend, colour

__all__ = ["blend", "colour", "draw_centre", "draw_ellipse"]
