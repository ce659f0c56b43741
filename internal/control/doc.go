// Package control holds what an operator can ask of a volume, and the Unix socket
// through which they can ask it of a volume that another process has open.
//
// A [Target] answers a [Request] with a run of [Reply] values. A [Client] does the
// same through the socket, so a command cannot tell the two apart.
//
// On the socket, a connection carries one request and its replies, each a line of
// JSON. The last reply has End set; a connection that ends before it has failed.
//
// Invariants:
//
//   - Only the socket's owner can connect, from the first moment.
//   - The socket is made and removed only while its directory is locked.
//   - A client that hangs up cancels its request, and none can delay Close.
package control
