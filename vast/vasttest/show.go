package vasttest

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

// This file holds the calls that only read.

func nullable(s string) any {
	if s == "" {
		return nil
	}
	return s
}

func (s *Server) instanceRow(r *rental) object {
	now, env := r.status(), [][]string{}
	for name, value := range r.env {
		env = append(env, []string{name, value})
	}
	if !r.loaded && now.intended == "running" && r.flaw == "" && s.config.Now().Sub(r.Created) < s.config.Boot/2 {
		now.actual, now.message = "", "" // a new instance has no status yet
	}
	// Nothing listens on port 1, which stands in until there is a machine. vast too lists its proxy
	// long before that answers.
	direct, proxy := 1, 1
	if r.Machine != nil {
		direct, proxy = r.Machine.Port(machine.Direct), r.Machine.Port(machine.Proxy)
	}
	row := merge(r.offer.fields(r.price, r.diskGB, s.config.Now()), object{
		"id": r.ID, "label": nullable(r.Label), "is_bid": r.bid, "disk_space": r.diskGB, "start_date": float64(r.Created.UnixMilli()) / 1000,
		"actual_status": nullable(now.actual), "status_msg": nullable(now.message),
		"intended_status": nullable(now.intended), "cur_state": nullable(now.intended), "next_state": nullable(now.intended),
		"image_uuid": r.image, "image_runtype": r.runtype, "onstart": nullable(r.onstart), "extra_env": env, "jupyter_token": "token-" + r.key,
		"ssh_host": "127.0.0.1", "ssh_port": proxy, "ssh_idx": "4", "public_ipaddr": "127.0.0.1\n",
		"ports": nil, "direct_port_start": -1, "disk_usage": -1, "gpu_util": nil, "uptime_mins": nil, "inet_down_billed": nil, "inet_up_billed": nil,
	})
	if now.actual == "running" {
		row["ports"] = object{}
		if strings.Contains(r.runtype, "ssh_direc") && !r.offer.WithoutDirect && r.flaw != NoDirectPort {
			port := strconv.Itoa(direct)
			row["ports"] = object{"22/tcp": []object{{"HostIp": "0.0.0.0", "HostPort": port}, {"HostIp": "::", "HostPort": port}}}
			row["direct_port_start"] = direct
		}
	}
	return row
}

func (s *Server) show(q *request) response {
	r := s.find(q.ID)
	if r == nil || !r.exists() && r.flaw != Ghost {
		return ok(object{"instances": nil})
	}
	row := s.instanceRow(r)
	if q.fault == ShowAsList {
		delete(row, "ports")
		return ok(object{"instances": []object{row}})
	}
	return ok(object{"instances": row})
}

func (s *Server) list(q *request) response {
	bad := func(what any) response {
		return response{status: http.StatusBadRequest, body: object{"error": "invalid_request", "msg": fmt.Sprint("Error in query parameters: ", what)}}
	}
	var filters object
	if err := json.Unmarshal([]byte(cmp.Or(q.query.Get("select_filters"), "{}")), &filters); err != nil {
		return bad(err)
	}
	if _, err := matches(object{"id": nil, "label": nil, "actual_status": nil}, filters); err != nil {
		return bad(err)
	}
	after, valid := readToken(q.query.Get("after_token"))
	if !valid {
		return bad("after_token is not valid")
	}
	limit := int(max(1, min(numberOr(q.query.Get("limit"), 25), 25)))

	rows, labels, total := []object{}, map[string]int{}, 0
	var next any
	for _, r := range s.rentals {
		if !r.exists() || q.fault == EmptyList {
			continue
		}
		row := s.instanceRow(r)
		if match, _ := matches(row, filters); !match {
			continue
		}
		labels[r.Label]++
		total++
		if r.ID > after && len(rows) < limit {
			rows = append(rows, row)
		} else if r.ID > after {
			next = base64.StdEncoding.EncodeToString(fmt.Append([]byte(tokenPrefix), rows[limit-1]["id"], ">?"))
		}
	}
	return ok(object{
		"success": true, "instances": rows, "next_token": next, "instances_found": len(rows), "total_instances": total, "label_counts": labels,
	})
}

// A page token is opaque to clients, and holds characters that they must escape.
const tokenPrefix = "invented-cursor-"

func readToken(token string) (after int64, valid bool) {
	decoded, _ := base64.StdEncoding.DecodeString(token)
	_, err := fmt.Sscanf(string(decoded), tokenPrefix+"%d>?", &after)
	return after, token == "" || err == nil
}

func (s *Server) account(*request) response {
	left := s.config.Credit - s.spent()
	return ok(object{"id": 4242, "email": "user@example.org", "credit": max(left, 0), "balance": min(left, 0), "ssh_key": nil, "api_key": s.Key})
}

func (s *Server) charges(q *request) response {
	billed := func(dollars float64) float64 {
		if q.fault == ChargesLag {
			dollars /= 2
		}
		return math.Round(dollars*1000) / 1000
	}
	results := []object{}
	for _, r := range s.rentals {
		items := []object{{"type": "gpu", "amount": billed(r.Cost - r.trafficCost)}, {"type": "bwd", "amount": billed(r.trafficCost)}}
		results = append(results, object{"source": fmt.Sprint("instance-", r.ID), "type": "instance", "amount": billed(r.Cost), "items": items})
	}
	return ok(object{"results": results, "next_token": nil})
}

func (s *Server) logs(q *request, r *rental) response {
	r.daemonLog = ""
	if q.body["daemon_logs"] == "true" {
		r.daemonLog = fmt.Sprintf("Pulling %s\n%s\n", r.image, strings.TrimSpace(r.status().message))
	}
	return ok(object{"success": true, "result_url": fmt.Sprint(s.URL, "/logs/", r.ID)})
}

// logFile serves the log that was last requested: what an instance's start script printed, or what its
// host says of it. Like vast's, it needs no key.
func (s *Server) logFile(w http.ResponseWriter, r *http.Request) {
	instances := s.Instances()
	at := slices.IndexFunc(instances, func(i Instance) bool { return fmt.Sprint(i.ID) == r.PathValue("id") })
	if at < 0 {
		http.NotFound(w, r)
		return
	}
	s.mu.Lock()
	log := []byte(s.find(instances[at].ID).daemonLog)
	s.mu.Unlock()
	if m := instances[at].Machine; m != nil && len(log) == 0 {
		log, _ = os.ReadFile(filepath.Join(m.Home(), ".machine", "onstart.log"))
	}
	response{status: http.StatusOK, body: string(log)}.write(w)
}
