"""Link prediction: `stoker train --task link` and `stoker predict --top`."""
