package pvesim

import (
	"bytes"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/gorilla/websocket"
)

// Ticket opens every serial terminal.
const Ticket = "PVEVNC:6B2C0A11::c2ln+bmVk/Cg=="

const terminalPort = "5900"

func (s *Server) openTerminal(r *request) (any, error) {
	if r.vm.config[r.params["serial"]] == "" {
		return nil, badParameter("serial", "the simulator has only serial terminals")
	}
	return object{"user": r.user, "ticket": Ticket, "port": terminalPort}, nil
}

var typed = regexp.MustCompile(`(?s)^0:(\d+):(.*)$`)

// serveTerminal plays a guest that answers what is typed in capitals. Before 9.1, the terminal turns tokens away.
func (s *Server) serveTerminal(w http.ResponseWriter, raw *http.Request) {
	r, err := parse(raw, regexp.MustCompile("^(port|vncticket)$"))
	if err == nil && (r.params["vncticket"] != Ticket || r.params["port"] != terminalPort) {
		err = &refusal{status: http.StatusUnauthorized, text: "permission denied - invalid PVEVNC ticket"}
	}
	if err != nil {
		s.reply(w, nil, err)
		return
	}
	conn, err := (&websocket.Upgrader{Subprotocols: []string{"binary"}}).Upgrade(w, raw, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	if _, line, _ := conn.ReadMessage(); string(line) != r.user+":"+Ticket+"\n" || strings.Contains(r.user, "!") && !s.atLeast("9.1") {
		return
	}
	err = conn.WriteMessage(websocket.BinaryMessage, []byte("OKlogin: "))
	for err == nil {
		var message []byte
		_, message, err = conn.ReadMessage()
		if match := typed.FindSubmatch(message); match != nil && string(match[1]) == strconv.Itoa(len(match[2])) {
			err = conn.WriteMessage(websocket.BinaryMessage, bytes.ToUpper(match[2]))
		}
	}
}
