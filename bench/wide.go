package main
func wideRows() []row {return nil}
func (rep report) wideTable() table {return nil}
func (r *rowResult) wideLine() []string {return nil}
