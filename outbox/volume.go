package outbox

import "github.com/graftbox/graftbox/volume"

// Volume returns the volume whose outbox this is.
func (o *Outbox) Volume() *volume.Volume { return o.vol }
