package sqlite

import (
	"fmt"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"

	"github.com/graftbox/graftbox/volume"
)

// fileSystem is the VFS of one SQLite connection. It has one named file, the
// database. Temporary files, such as a sort's, go to the operating system.
type fileSystem struct{ file *file }

const databaseName = "volume"

// mount registers a VFS for f, and returns the URI that opens f with the given journal mode.
func mount(f *file, journalMode string) (uri string, unmount func()) {
	name := fmt.Sprintf("graftbox-%p", f)
	vfs.Register(name, fileSystem{f})
	return fmt.Sprintf("file:%s?vfs=%s&_pragma=journal_mode(%s)", databaseName, name, journalMode), func() { vfs.Unregister(name) }
}

func (fs fileSystem) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if name != nil {
		return fs.Open(name.String(), flags)
	}
	temp, flags, err := vfs.Find("os").(vfs.VFSFilename).OpenFilename(nil, flags)
	if err == nil && fs.file.vacuuming && flags&vfs.OPEN_TEMP_DB != 0 {
		temp = vacuumCopy{temp, fs.file}
	}
	return temp, flags, err
}

func (fs fileSystem) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if name != databaseName || flags&vfs.OPEN_MAIN_DB == 0 {
		return nil, flags, sqlite3.CANTOPEN
	}
	return fs.file, flags, nil
}

func (fileSystem) Delete(string, bool) error                   { return nil }
func (fileSystem) Access(string, vfs.AccessFlag) (bool, error) { return false, nil }
func (fileSystem) FullPathname(name string) (string, error)    { return name, nil }

// vacuumCopy is the file in which VACUUM builds the new database. It fails as
// soon as that cannot fit in a commit, instead of after copying everything.
type vacuumCopy struct {
	vfs.File
	main *file
}

func (c vacuumCopy) WriteAt(p []byte, off int64) (int, error) {
	if off >= volume.MaxCommitBytes {
		return 0, c.main.fail(errVacuumTooLarge)
	}
	return c.File.WriteAt(p, off)
}
